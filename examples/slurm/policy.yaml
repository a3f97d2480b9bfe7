queues:
  ai: {weight: 3}
  ai.vision: {aliases: [vision]}
  ai.speech: {aliases: [speech]}
  genomics: {weight: 1}
