"""A team's servers: on this machine, in containers, or on Kubernetes."""
