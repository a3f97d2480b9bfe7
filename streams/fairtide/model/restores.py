"""The sources of the records that a restore puts in a ledger."""

# Of the sync markers that keep a cluster closed until its bridge lists it again, and of a pause
# that waits for an operator.
RESTORE_SOURCE = "fairtide restore"
# Of a pause that ends by itself, once all those markers for nodes and pods have been replaced.
UNTIL_LISTED_SOURCE = "fairtide restore, until all clusters are listed"
