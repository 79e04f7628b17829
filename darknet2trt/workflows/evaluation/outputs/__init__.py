"""Write the JSON report, the plot and the images with the most errors."""
