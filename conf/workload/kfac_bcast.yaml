# Decomposing and sharing K-FAC's factors.
name: kfac_bcast
