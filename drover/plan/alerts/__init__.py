"""The decisions of alert routing. An alert passes through `node_lookup` (which node is it about?), `rules` (what does
it ask for?), `outcomes` (is that done now?) and `follow_ups` (what is started?). Start with `outcomes`."""
