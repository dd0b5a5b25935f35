"""Language models: Hugging Face checkpoints, LoRA adapters and OpenAI-compatible servers."""
