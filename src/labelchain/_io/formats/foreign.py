"""Files that labelchain does not read, and what to do with each."""

from pathlib import Path

from labelchain._base.errors import InputError
from labelchain._io.files import open_bytes

# A model file is a zip whose first member has this name.
_MODEL_MEMBER = b"labelchain.json"
_LOADERS = {
    (".mat",): ("a MATLAB file", "scipy.io.loadmat"),
    (".npz",): ("a NumPy archive", "numpy.load, or scipy.sparse.load_npz for a sparse matrix"),
    (".npy",): ("a NumPy array", "numpy.load"),
    (".h5", ".hdf5"): ("an HDF5 file", "h5py or pandas.read_hdf"),
    (".feather", ".arrow"): ("an Arrow file", "pandas.read_feather"),
    (".pkl", ".pickle", ".joblib"): ("a pickle", "pandas.read_pickle, if you trust its source"),
    (".sav",): ("an SPSS file", "pandas.read_spss"),
    (".dta",): ("a Stata file", "pandas.read_stata"),
    (".sqlite", ".sqlite3"): ("an SQLite database", "pandas.read_sql"),
}


def refuse_foreign(path: Path, suffix: str) -> None:
    """Name a binary format, where reading it as text would only blame its encoding."""
    with open_bytes(path) as unpacked:
        head = unpacked.read(4096) or b""
    if head.startswith(b"PK") and head[30:].startswith(_MODEL_MEMBER):
        raise InputError(
            f"{path} is a labelchain model file, not data. A command takes MODEL before DATA; "
            "in Python, open it with labelchain.load."
        )
    for suffixes, (what, loader) in _LOADERS.items():
        if suffix in suffixes and (b"\0" in head or head.startswith(b"\x80")):
            raise InputError(
                f"{path} is {what}, which labelchain does not read. Load it in Python with "
                f"{loader}, and pass X and Y to fit; or save it as Parquet or CSV."
            )
