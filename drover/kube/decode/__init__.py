"""From the API's JSON to the slim types of `drover.model.cluster.objects`."""
