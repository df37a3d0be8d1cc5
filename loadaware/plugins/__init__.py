"""One module for each plugin. `loadaware.scoring.registry` lists them."""
