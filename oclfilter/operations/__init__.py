"""Operations that several filters share, with their tuned kernels."""
