"""Embeds sentences with the pretrained all-MiniLM-L6-v2, as its model card does."""

import random
import sys

import torch
from transformers import AutoModel, AutoTokenizer

NAME = "sentence-transformers/all-MiniLM-L6-v2"
WORDS = ("the", "a", "job", "node", "core", "thread", "memory", "runs", "waits", "for", "slowly")

tokenizer, model = AutoTokenizer.from_pretrained(NAME), AutoModel.from_pretrained(NAME)
if "--download" in sys.argv:
    sys.exit()
random.seed(0)
sentences = [" ".join(random.choices(WORDS, k=random.randint(10, 40))) for _ in range(4096)]
with torch.inference_mode():
    for texts in torch.utils.data.DataLoader(sentences * 100, batch_size=16):
        tokens = tokenizer(list(texts), padding=True, return_tensors="pt")
        mask = tokens["attention_mask"].unsqueeze(-1)
        embeddings = (model(**tokens).last_hidden_state * mask).sum(1) / mask.sum(1)
