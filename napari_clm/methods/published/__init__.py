"""The methods of two papers, implemented from their equations.

Cristinacce and Cootes (2008), Automatic feature localisation with constrained local models: `clm`,
`sos`, `tst`, `aam` and the initializers.

Zhang, Wu and Wang (2007), Cascade MR-ASM for locating facial feature points: `mr-asm` and
`cascade`.
"""
