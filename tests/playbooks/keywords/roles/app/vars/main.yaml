by_role_vars: role
