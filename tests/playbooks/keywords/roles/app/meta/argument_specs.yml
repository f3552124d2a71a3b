argument_specs:
  main:
    options:
      flavour: {type: str, required: true}
