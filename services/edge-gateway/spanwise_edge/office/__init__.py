"""Running a gateway from the office: its site settings, and the orders that the cloud sends."""
