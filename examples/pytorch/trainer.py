"""Fine-tunes a pretrained language model with Hugging Face's Trainer and a DeepSpeed configuration.

    gradwire run -n 2 python trainer.py TEXT FOLDER --steps 10
    gradwire run -n 3 python trainer.py TEXT FOLDER --steps 20    goes on from step 10

It needs the extra `gradwire[transformers]`. from_pretrained(FOLDER) then gives the trained model.
"""

import os
import sys
from pathlib import Path

import torch
import transformers
from finetune import make_parser, read_tokens
from transformers.trainer_utils import get_last_checkpoint

from gradwire.transformers import Trainer, TrainingArguments  # the one line that differs


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--config", default=str(Path(__file__).with_name("ds_config.json")))
    options, ranks = parser.parse_args(), int(os.environ.get("WORLD_SIZE", 1))
    if options.batch % ranks:
        sys.exit(f"--batch is {options.batch}, which {ranks} ranks cannot share evenly")
    tokens = read_tokens(options.text, options.model, options.length)
    passages = tokens.unfold(0, options.length, options.length)
    passages = passages[len(passages) % options.batch :]  # or ranks would fill up the last batch

    arguments = TrainingArguments(
        str(options.folder),
        deepspeed=options.config,
        use_cpu=not torch.cuda.is_available(),
        per_device_train_batch_size=1,
        gradient_accumulation_steps=options.batch // ranks,
        learning_rate=options.rate,
        lr_scheduler_type="constant",
        max_steps=options.steps,
        logging_steps=1,
    )
    trainer = Trainer(
        transformers.AutoModelForCausalLM.from_pretrained(options.model),
        arguments,
        train_dataset=[{"input_ids": each, "labels": each} for each in passages],
    )
    last = get_last_checkpoint(options.folder) if options.folder.is_dir() else None
    trainer.train(resume_from_checkpoint=last)
    trainer.save_model()


if __name__ == "__main__":
    main()
