"""Membership inference: was this row in the training set?"""
