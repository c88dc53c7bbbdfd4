#!/bin/bash
# Ray runs a node's tasks again elsewhere, and does so at once if the node says goodbye.
exec systemctl stop ray
