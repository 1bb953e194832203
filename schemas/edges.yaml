about: Each ad's heaviest edges to ads with history. Ties go to the lower id; weight 0 is no edge.
columns:
  src: [string, The target node.]
  dst: [string, Its neighbour.]
  weight: [float, ReLU(semantic·semantic × page·page).]
