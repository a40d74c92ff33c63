"""What the shape of K says about a penalty, before anything is fitted."""
