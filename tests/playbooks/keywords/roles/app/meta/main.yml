dependencies: [base, {role: base, given: parameter}]
