"""Each row's nearest neighbours: searched, within a radius, or given."""
