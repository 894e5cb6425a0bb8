#!/bin/sh
# In the image, this runs the driver's program of the same name. NVIDIA's runtime puts that in /usr/bin, and without the
# runtime the chart names the node's directories. Those are not on the agent's own PATH, which would give it every other
# tool of the node too.
PATH=/usr/sbin:/usr/bin:/sbin:/bin${GPUVET_DRIVER_PATH:+:$GPUVET_DRIVER_PATH}
exec "${0##*/}" "$@"
