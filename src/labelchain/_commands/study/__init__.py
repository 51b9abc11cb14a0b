"""The paper's protocol, and its page."""
