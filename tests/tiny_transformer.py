"""A sentence-transformers model with random weights, small enough to tune in a second."""

import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from transformers import BertConfig, BertModel, BertTokenizer

NOUNS = ["dog", "cat", "cow", "saw", "axe", "awl"]
FILLERS = ["a", "the", "old", "new", "red", "big", "query", ":"]
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *NOUNS, *FILLERS]
WIDTH, MOST_TOKENS = 32, 24


def build(folder, pooling="mean", *, dense=False, n_layers=2, seed=0, **settings):
    torch.manual_seed(seed)
    config = BertConfig(
        vocab_size=len(WORDS),
        hidden_size=WIDTH,
        num_hidden_layers=n_layers,
        num_attention_heads=2,
        intermediate_size=2 * WIDTH,
        max_position_embeddings=MOST_TOKENS,
        initializer_range=0.1,
    )
    BertModel(config).save_pretrained(folder)
    BertTokenizer(vocab={word: at for at, word in enumerate(WORDS)}).save_pretrained(folder)
    parts = [modules.Transformer(str(folder)), modules.Pooling(WIDTH, pooling)]
    parts += [modules.Dense(WIDTH, 8)] * dense
    SentenceTransformer(modules=parts, **settings).save(str(folder), create_model_card=False)
    return folder
