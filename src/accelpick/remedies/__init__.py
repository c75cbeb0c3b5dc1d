"""Verifying the proposals of a refusal, by resolving the request again with each of them."""
