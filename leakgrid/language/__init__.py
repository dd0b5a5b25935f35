"""Language models: one contract and one oracle, with tokenizers, chats and canaries."""
