"""Other error models, competing on the marginal likelihood."""
