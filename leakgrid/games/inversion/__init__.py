"""Model inversion (Fredrikson et al., 2015): can the attacker draw what each class looks like?"""
