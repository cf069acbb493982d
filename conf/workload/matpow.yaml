# Matrix powers, dealt by a master to workers.
name: matpow
