package: of the role
