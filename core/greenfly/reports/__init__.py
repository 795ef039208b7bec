"""What an evaluation's report and a comparison's page share: the style, the charts and the table of images."""
