float other_file_setting = 2.25;
