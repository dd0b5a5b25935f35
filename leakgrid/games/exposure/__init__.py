"""The Secret Sharer (Carlini et al., 2019): how far does a model favour secrets in its training text?"""
