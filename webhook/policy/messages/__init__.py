"""The text that users read for each refusal and warning."""
