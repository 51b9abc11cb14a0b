import os


def test_warmup_names_the_cache_that_it_filled(run):
    printed = run("warmup")
    assert os.environ["NUMBA_CACHE_DIR"] in printed.err and not printed.out
