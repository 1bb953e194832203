about: >-
  Each ad's heaviest edges to ads with history.
columns:
  src: [string, The target node.]
  dst: [string, Its neighbour. Ties go to the lower id.]
  weight: [float, ReLU(semantic·semantic × page·page). A weight of 0 is no edge.]
