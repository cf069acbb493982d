# Computing K-FAC's factors.
name: kfac_gemm
