"""Instructions and estimated cycles a token on Cortex-A53 and Cortex-A55, ours against those of llama.cpp."""
