"""`compare`: where its deployments come from, what to ask them next, and which one to ship."""
