"""The lab: a leaf-spine fabric of namespaces, with switches, faults and traffic."""
