"""Membership inference (Shokri et al., 2017): can the attacker tell who was in the training data?"""
