"""Hugging Face's Trainer on a small BERT, which is evaluated and saved every 500 steps."""

import torch
import transformers
from length import TIMES


def sentences(count):
    rows = torch.randint(1, 1000, (count, 48))
    mask = torch.arange(48) < 40
    return [{"input_ids": ids, "attention_mask": mask, "labels": ids[0] % 2} for ids in rows]


sizes = {"hidden_size": 64, "intermediate_size": 256, "num_hidden_layers": 2}
config = transformers.BertConfig(vocab_size=1000, num_attention_heads=4, **sizes)
arguments = transformers.TrainingArguments(
    "checkpoints",
    num_train_epochs=3.5 * TIMES,
    per_device_train_batch_size=16,
    eval_strategy="steps",
    eval_steps=500,
    save_steps=500,
    report_to=[],
    use_cpu=True,
)
model = transformers.BertForSequenceClassification(config)
data = {"train_dataset": sentences(12_000), "eval_dataset": sentences(6000)}
transformers.Trainer(model, arguments, **data).train()
