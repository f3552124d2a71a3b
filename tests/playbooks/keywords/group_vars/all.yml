seen: []
