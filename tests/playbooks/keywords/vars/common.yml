in_file: "file over {{ in_play }}"
beaten_by_file: file
