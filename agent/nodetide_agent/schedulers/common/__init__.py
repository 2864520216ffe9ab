"""What the back ends for PBS, Grid Engine, LSF and HTCondor share."""
