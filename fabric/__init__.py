"""Reserved for fabric audits. It offers nothing yet."""
