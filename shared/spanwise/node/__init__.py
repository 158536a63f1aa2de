"""What every service runs on: its database, web server, accounts, pages, loops and logs."""
