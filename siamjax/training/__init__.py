"""The resumable training loop, its learners and their recipes."""
