#!/bin/bash
# It may have been drained, and then not removed after all.
exec systemctl start ray
