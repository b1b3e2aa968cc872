"""Teacher forcing: one arm writes a greedy reply, and the others give their logprobs along its tokens."""
