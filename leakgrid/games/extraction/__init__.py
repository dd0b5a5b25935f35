"""Model extraction: can an attacker copy the model from its answers?"""
