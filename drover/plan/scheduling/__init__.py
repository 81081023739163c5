"""The modules for predicting what the scheduler will do."""
