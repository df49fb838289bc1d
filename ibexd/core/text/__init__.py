"""From matches to edits: the policy, the lanes that it is applied to, and the library."""
