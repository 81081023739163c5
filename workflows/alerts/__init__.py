"""The alert router, which is the one workflow that receives every alert. Its decisions are in drover/plan/alerts."""
