"""What the cloud's and the gateways' pages share: the login, the layout and the charts."""
